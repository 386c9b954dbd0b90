"""One file per attack. The registry imports them all, so none may import torch at the top."""
