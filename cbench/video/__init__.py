"""Video decoding, shot detection and feature extraction."""
