import shutil

import pytest


@pytest.fixture
def two_models(finished, on_archive):
    """`tiny` as it was made, and `other`, a copy to change."""
    config = on_archive()
    for name in ("tiny", "other"):
        shutil.copytree(finished.forecasts_dir / "tiny", config.forecasts_dir / name)
    return config, sorted((config.forecasts_dir / "other").iterdir())
