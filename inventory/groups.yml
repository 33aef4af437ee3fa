---
# Put your own inventory beside this file; examples/ has two to copy.
gpu-nodes:
