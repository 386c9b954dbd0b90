"""One file per verifier. The registry imports them all, so none may import torch at the top."""
