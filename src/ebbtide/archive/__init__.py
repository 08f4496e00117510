"""Chunks in a store: their manifests and forms, publishing them and reading them."""

from ebbtide.archive.archive import Archive, Contents

__all__ = ["Archive", "Contents"]
