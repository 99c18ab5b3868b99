# The paper's campaign: 13 June to 9 July 2025, four starts a day, 12 hours each.
# It keeps the half-hourly leads that the paper verifies. For DOP, add model.name=dop guidance=null.
extends: dop_plus.yaml
forecast: {leads: 30min}
