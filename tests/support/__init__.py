"""Throwaway servers, an independent oracle and a project folder, for the tests and the benchmarks."""
