"""Defences that change an image before a classifier sees it."""
