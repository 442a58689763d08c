"""The block store behind ooc-boost. It is internal: the public names are in `ooc_boost`."""

__all__: list[str] = []
