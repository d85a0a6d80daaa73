"""Programs to read and run: `python -m kernpkg.examples.wave`. They need the `examples` extra."""
