"""HDF5's shuffle and deflate filters, run through libdeflate: 2 to 3 times as fast as its own."""

import math

import deflate
import h5py
import numpy as np
from numpy.typing import DTypeLike, NDArray

# What a dataset must declare for other readers to decode the chunks written here.
FILTERS = {"compression": "gzip", "compression_opts": 1, "shuffle": True}


def encode(values: NDArray[np.int16], compress: bool = True) -> bytes:
    words = values.reshape(-1).view(np.uint16)
    planes = np.empty((2, words.size), np.uint8)
    planes[0], planes[1] = words, words >> 8
    return bytes(deflate.zlib_compress(planes.data, int(compress)))


def decode(
    chunk: bytes, size: int, dtype: DTypeLike, shuffled: bool = True, out: np.ndarray | None = None
) -> np.ndarray:
    """`size` values, checked by their checksum. Shuffled ones can go to a contiguous `out`."""
    width = np.dtype(dtype).itemsize
    try:
        data = np.frombuffer(deflate.zlib_decompress(chunk, size * width), np.uint8)
    except deflate.DeflateError:
        raise OSError("a compressed block is damaged") from None
    if data.size != size * width:
        raise OSError("a compressed block has the wrong size")
    if not shuffled or width == 1:
        return data.view(dtype)
    planes = data.reshape(width, size)
    words = (np.empty(size, dtype) if out is None else out.reshape(size)).view(f"<u{width}")
    # Shifts vectorise where a transpose does not, and slices stay in the cache.
    for start in range(0, size, 65536):
        part, (*lower, top) = words[start : start + 65536], planes[:, start : start + 65536]
        part[:] = top
        for plane in reversed(lower):
            part <<= 8
            part |= plane
    return words.view(dtype)


class ChunkReader:
    """Reads whole chunks of any dataset. `direct` says whether it can bypass HDF5's filters."""

    def __init__(self, dataset: h5py.Dataset, shape: tuple[int, ...]) -> None:
        self.dataset, self.shape, self._dtype = dataset, shape, dataset.dtype
        creation = dataset.id.get_create_plist()
        filters = [creation.get_filter(i)[0] for i in range(creation.get_nfilters())]
        shuffle, zlib = h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE
        self.direct = filters in ([zlib], [shuffle, zlib]) and dataset.chunks == shape
        self._shuffled = shuffle in filters
        # Neighbours are often alike, as quality flags are, or the same chunk is asked for again.
        self._last: tuple[bytes, np.ndarray] = (b"", np.empty(0))

    def read(self, corner: tuple[int, ...]) -> np.ndarray:
        """The chunk that starts at `corner`. The caller must not change it."""
        if self.direct:
            try:
                skipped, data = self.dataset.id.read_direct_chunk(corner)
            except RuntimeError:  # A chunk that is all fill may never have been written.
                skipped = True
            if not skipped:
                if data != self._last[0]:
                    values = decode(data, math.prod(self.shape), self._dtype, self._shuffled)
                    self._last = data, values.reshape(self.shape)
                return self._last[1]
        values = np.zeros(self.shape, self._dtype)
        part = self.dataset[tuple(slice(i, i + n) for i, n in zip(corner, self.shape, strict=True))]
        values[tuple(map(slice, part.shape))] = part
        return values
