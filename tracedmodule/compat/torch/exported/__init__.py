"""The .pt2 archives of torch.export, from torch 2.4 on."""
