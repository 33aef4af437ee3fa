"""A stand-in for the Proxmox API, to test the inventory plugin against."""
