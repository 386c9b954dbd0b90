"""The metrics. The registry imports them all, so none may import torch, pandas or scipy at the top."""
