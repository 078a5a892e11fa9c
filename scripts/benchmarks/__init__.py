"""The parts of benchmark_table.py and moe_layer_torch.py."""
