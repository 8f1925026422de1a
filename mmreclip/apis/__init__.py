"""The implementation of the commands: adaptation, inference, export and benchmarks."""
