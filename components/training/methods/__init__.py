"""The trainers and architectures. The registry imports them all, so none may import torch at the top."""
