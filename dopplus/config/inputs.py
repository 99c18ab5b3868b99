"""Settings for the raw data: what it is, where it lies and where it comes from."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from dopplus.config.values import (
    Band,
    BucketOrLocation,
    BucketUrl,
    Distinct,
    Duration,
    Location,
    Locations,
    Section,
    WebUrl,
)
from dopplus.core.channels import band_name
from dopplus.core.errors import InputError
from dopplus.core.providers import MODEL_LEVELS, PROVIDERS, Provider, published_by
from dopplus.core.times import Span, Time, Times

# Not a bucket itself: it stands for NOAA's bucket of each satellite.
NOAA_BUCKETS = "s3://noaa-goes"

GFS_BUCKET, IFS_BUCKET = "s3://noaa-gfs-bdp-pds", "s3://ecmwf-forecasts"
# The field that gives each variable's lowest model level, where a provider has it.
NEAR_GROUND = {"U": "u10", "V": "v10", "T": "t2m", "Q": "q2m"}

Calibration = Literal["default", "credit"]
UpperAir = Literal["U", "V", "T", "Q"]
ModelLevel = Annotated[int, Field(ge=1, le=137)]
SingleLevel = Annotated[str, Field(pattern=r"^(SP|t2m|[UVTQZ][1-9]\d{0,3})$")]


class Observations(Section):
    source: Literal["abi", "mergir", "credit"]
    """`credit` is for the stores of the paper's authors."""
    path: BucketOrLocation
    """A file, a folder to search at any depth, or for ABI a bucket."""
    max_missing: float = Field(default=0.25, ge=0, lt=1)
    """A frame is dropped if any channel lacks a greater share of the cells."""
    bands: Annotated[tuple[Band, ...], Distinct, Field(min_length=1)] = (4, 7, 8, 9, 10, 13)
    """Of ABI, as `13` or `C13`."""
    satellite: Literal["east", "west", "G16", "G17", "G18", "G19"] | None = None
    """Needed if the folder has two at one time."""
    scene: Literal["F", "C", "M1", "M2"] | None = None
    """Likewise."""
    max_zenith: float = Field(default=74.0, gt=0, le=90)
    """ABI pixels seen at a greater zenith angle, in degrees, are missing."""
    calibration: Calibration = "default"
    """`credit` is for an imported model."""

    @property
    def channels(self) -> tuple[str, ...]:
        return ("Tb",) if self.source == "mergir" else tuple(map(band_name, self.bands))

    @property
    def folder(self) -> Path:
        if not isinstance(self.path, Path):
            raise InputError(f"observations.path must be a local folder for this, not {self.path}")
        return self.path

    @property
    def calibrated_as(self) -> Calibration:
        by_source: dict[str, Calibration] = {"mergir": "default", "credit": "credit"}
        return by_source.get(self.source, self.calibration)


class Guidance(Section):
    """Leave it out for pure DOP."""

    source: Literal["era5", "gfs", "ifs"]
    """A reanalysis, or forecasts."""
    path: Locations
    """A file or folder, or a list of them. `fetch` writes to the first."""
    delay: Duration | None = None
    """From a cycle's time until it is out. By default 4 h for GFS and 9 h for IFS."""
    upper_air: Annotated[tuple[UpperAir, ...], Distinct] = ("U", "V", "T", "Q")
    """Variables on model levels, which become channels such as `U_ml120`."""
    levels: Annotated[tuple[ModelLevel, ...], Distinct] = (
        *(70, 80, 90, 95, 100, 105, 110, 120, 130, 136, 137),
    )
    """Those model levels."""
    single_level: Annotated[tuple[SingleLevel, ...], Distinct] = (
        *("SP", "t2m", "V500", "U500", "T500", "Z500", "Q500"),
    )
    """`SP`, `t2m`, or one of U, V, T, Q and Z with a pressure in hPa."""

    @property
    def channels(self) -> tuple[str, ...]:
        on_levels = (f"{name}_ml{level}" for name in self.upper_air for level in self.levels)
        return (*on_levels, *self.single_level)

    @property
    def where(self) -> str:
        return " and ".join(map(str, self.path))

    @property
    def has_cycles(self) -> bool:
        return self.source != "era5"

    @property
    def provider(self) -> Provider:
        return PROVIDERS[self.source]

    @property
    def lag(self) -> Span:
        return self.provider.delay if self.delay is None else self.delay

    def published_by(self, time: Time) -> Times:
        return published_by(time, self.lag)

    @property
    def fields(self) -> tuple[str, ...]:
        """What a provider's file must hold, for the channels to be made."""
        names = self.upper_air if self.levels else ()
        aloft = [f"{name}{level}" for name in names for level in self.provider.hectopascals]
        ground = ["SP"] * bool(names) + ["t2m"] * ("T" in names)
        return tuple(dict.fromkeys([*aloft, *ground, *self.single_level]))

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.channels:
            raise ValueError("no variable is chosen; set guidance to null to go without")
        if self.has_cycles and (unknown := set(self.levels) - MODEL_LEVELS.keys()):
            raise ValueError(
                f"from {self.source}, only the paper's levels are made, not {min(unknown)}"
            )
        if self.delay is not None and not self.has_cycles:
            raise ValueError("delay is for gfs and ifs: ERA5 has no cycles")
        return self


class Terrain(Section):
    """Leave it out to train without surface geopotential and land mask."""

    path: Location
    """A netCDF map, or a folder of GeoTIFF tiles."""
    land_mask: Location | None = None
    """A netCDF file with ERA5's `lsm`. By default, land is what lies above 0 m."""


class Fetch(Section):
    era5: Literal["cds", "arco"] = "cds"
    """Its provider."""
    workers: int = Field(default=8, ge=1, le=64)
    """Downloads at a time, also for each rank that reads a bucket."""
    attempts: int = Field(default=6, ge=1, le=100)
    """For each download."""
    abi_url: BucketUrl = NOAA_BUCKETS
    """This and the other URLs can name a mirror."""
    gfs_url: BucketUrl | WebUrl = GFS_BUCKET
    """A bucket or a web server."""
    ifs_url: BucketUrl | WebUrl = IFS_BUCKET
    """Likewise."""
    mergir_url: WebUrl = "https://disc2.gesdisc.eosdis.nasa.gov/opendap/MERGED_IR/GPM_MERGIR.1"
    """An OPeNDAP server."""
    arco_url: WebUrl = "https://storage.googleapis.com/gcp-public-data-arco-era5/ar"
    """The folder of the zarr stores."""
    gmted_url: WebUrl = (
        "https://edcintl.cr.usgs.gov/downloads/sciweb1/shared/topo/downloads/GMTED/"
        "Global_tiles_GMTED/300darcsec/mea"
    )
    """The folder of the tiles."""


class Credit(Section):
    """The files of a model that was trained with NCAR's CREDIT."""

    config: Location
    """Their `model.yml`, with its `data` section."""
    weights: Location
    """`checkpoint.pt`, or safetensors."""
    image_statistics: Location
    """`data_stats_logC04.nc`, or `data_stats.nc` without log-normal scaling."""
    guidance_mean: Location
    """The file that their config calls `mean_path`."""
    guidance_std: Location
    """And `std_path`."""
    static: Location
    """`static_interpolated.nc`."""
