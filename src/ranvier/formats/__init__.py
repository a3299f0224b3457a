"""Files: models, tables, LETOR, FANN, ONNX and C."""
