"""Reads the images and labels that users bring. Start with `sources`."""
