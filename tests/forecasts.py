"""Reading and changing forecasts and their scores."""

import pandas as pd
import xarray as xr
from compliance_checker.runner import CheckSuite, ComplianceChecker


def summary(config, **where):
    table = pd.read_csv(config.scores_dir / "summary.csv")
    for column, value in ({"region": "all"} | where).items():
        table = table[table[column] == value]
    return table.value.to_numpy()


def rewrite(path, change):
    change(xr.load_dataset(path).drop_encoding()).to_netcdf(path)


def passes_cf(path, folder):
    CheckSuite().load_all_available_checkers()
    findings = folder / "cf.txt"
    passed, crashed = ComplianceChecker.run_checker(
        str(path), ["cf:1.8"], 0, "strict", output_filename=str(findings)
    )
    print(findings.read_text())
    return passed and not crashed
