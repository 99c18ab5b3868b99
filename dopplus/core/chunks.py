"""HDF5's shuffle and deflate filters, run through libdeflate for direct chunk reads and writes."""

import deflate
import numpy as np
from numpy.typing import DTypeLike, NDArray

# What a dataset must declare for other readers to decode the chunks written here.
FILTERS = {"compression": "gzip", "compression_opts": 1, "shuffle": True}


def encode(values: NDArray[np.int16]) -> bytes:
    words = values.reshape(-1).view(np.uint16)
    planes = np.empty((2, words.size), np.uint8)
    planes[0], planes[1] = words, words >> 8
    return bytes(deflate.zlib_compress(planes.data, 1))


def decode(chunk: bytes, size: int, dtype: DTypeLike, shuffled: bool = True) -> np.ndarray:
    """`size` little-endian values of one or two bytes. The checksum catches damaged chunks."""
    width = np.dtype(dtype).itemsize
    try:
        data = np.frombuffer(deflate.zlib_decompress(chunk, size * width), np.uint8)
    except deflate.DeflateError:
        raise OSError("a compressed block is damaged") from None
    if data.size != size * width:
        raise OSError("a compressed block has the wrong size")
    if not shuffled or width == 1:
        return data.view(dtype)
    words = np.left_shift(data[size:], 8, dtype=np.uint16)
    words |= data[:size]
    return words.view(dtype)
