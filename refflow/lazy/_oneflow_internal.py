"""The classes that programs name through OneFlow's extension module."""

from refflow.lazy.framework.blob import Blob, ConsistentBlob, MirroredBlob

BlobDesc = Blob
LazyConsistentBlob, LazyMirroredBlob = ConsistentBlob, MirroredBlob
