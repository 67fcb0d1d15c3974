"""Reads files, publishes them atomically, and retries. This is the only package that uses fsspec.

Only "not found" means absent. `exists`, `isfile` and `glob` are never used, since s3fs answers them with "no" under a
403 or a 503, and neither are `rm` and `cat`, which take names as patterns.
"""

from dbert.storage.location import Location
from dbert.storage.search import files_at

__all__ = ["Location", "files_at"]
