"""Reads and writes run folders, checkpoints, policy files and ONNX models."""
