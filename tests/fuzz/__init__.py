"""Fuzzers for all that kernpkg parses. They run only under the sanitizers: see `make fuzz`."""
