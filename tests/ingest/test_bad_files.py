"""Raw files as people have them. Each bad one is named, and costs only itself."""

import h5py
import numpy as np
import pytest
import xarray as xr

import dopplus
from dopplus import prepare
from dopplus.config import load_config
from dopplus.core.times import MINUTE, Time
from dopplus.parallel import World

LOGIN = b"<!DOCTYPE html>\n<html><title>Earthdata Login</title></html>"


def garble(path):
    """The header stays whole, and a part of the data does not."""
    with h5py.File(path) as file:
        field = max((v for v in file.values() if v.ndim > 1), key=lambda values: values.size)
        chunk = field.id.get_chunk_info((field.id.get_num_chunks() - 1) // 2)
    with path.open("r+b") as file:
        file.seek(chunk.byte_offset + chunk.size // 2)
        file.write(b"\x55" * 16)


DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-300]),
    "a login page": lambda path: path.write_bytes(LOGIN),
    "garbled": garble,
    "a broken link": lambda path: (path.unlink(), path.symlink_to("nowhere")),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_scan_or_guidance_file(tiny_yaml, own_raw, finished, tmp_path, caplog, damage):
    scan = next(tmp_path.rglob("*C13*_s20221830000*"))
    # A second copy of some guidance, which sorts first and is the one to be damaged.
    good = tmp_path / "raw/era5/era5_ml_2022-07-02.nc"
    (spare := good.with_name("a copy [1].nc")).write_bytes(good.read_bytes())
    for path in (scan, spare):
        DAMAGE[damage](path)
    (tmp_path / "raw/abi/again").symlink_to(tmp_path / "raw/abi")
    for stray in ("notes.txt", ".DS_Store", f"._{scan.name}", f"{scan.name}.part"):
        (scan.parent / stray).write_bytes(b"\0")
    config = load_config(tiny_yaml, own_raw)
    prepare.execute(config, World())
    assert scan.name in caplog.text
    assert spare.name in caplog.text
    found, whole = (dopplus.open_archive(c.archive_dir) for c in (config, finished))
    xr.testing.assert_equal(found, whole.drop_sel(time="2022-07-02T00:00"))
    found, whole = (dopplus.open_archive(c.archive_dir, "guidance") for c in (config, finished))
    xr.testing.assert_equal(found.drop_vars("origin"), whole.drop_vars("origin"))


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_merged_ir_file(tmp_path, caplog, damage):
    folder, axis = tmp_path / "merged IR [2019]", 0.05 + 0.1 * np.arange(20)
    folder.mkdir()
    kelvins = np.random.default_rng(0).integers(200, 300, (2, 20, 20)).astype(np.float32)
    for hour in range(3):
        times = Time(f"2019-12-25T0{hour}", "ns") + 30 * MINUTE * np.arange(2)
        frames = xr.DataArray(kelvins, {"time": times, "lat": axis, "lon": axis}, name="Tb")
        frames.to_netcdf(
            folder / f"merg_201912250{hour}_4km-pixel.nc4", encoding={"Tb": {"zlib": True}}
        )
    DAMAGE[damage](bad := folder / "merg_2019122501_4km-pixel.nc4")
    settings = [f"workdir={tmp_path}/run", f"observations.path={folder}", "terrain=null"]
    settings += [
        "grid={south: 0.05, north: 1.95, west: 0.05, east: 1.95}",
        "periods=null",
        "training=null",
    ]
    prepare.execute(load_config("yaml/caribbean.yaml", settings), World())
    assert bad.name in caplog.text
    archive = dopplus.open_archive(tmp_path / "run/archive")
    np.testing.assert_allclose(archive.Tb, [*kelvins, *kelvins], atol=0.006)
