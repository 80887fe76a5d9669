"""Classifiers, their weights and training, and the images they are judged on."""
