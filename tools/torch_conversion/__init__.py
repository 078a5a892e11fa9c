"""The parts of megaloom_torch.py."""
