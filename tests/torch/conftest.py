import torch

torch.set_num_threads(1)  # Two test processes share two cores.
