# The paper's campaign: 13 June to 9 July 2025, four starts a day, 12 hours each.
# It keeps the half-hourly leads that the paper verifies. For DOP, add model.name=dop guidance=null.
extends: dop_plus.yaml
forecast: {leads: 30min}
# To compare with the authors' MPAS runs, which start ten minutes after our scans:
# score: {outside: {mpas: {source: mpas, path: data/mpas, time_shift: -10min}}}
report:
  # The paper's Figures 7 and 8. It does not give the sub-domain; this one holds both storms.
  cases:
    - {start: 2025-06-18T17:50, area: {south: 5, north: 45, west: -112, east: -66}}
    - {start: 2025-07-05T23:50}
