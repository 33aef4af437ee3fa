"""Proxmox nodes with GPU containers on one Linux machine. See docs/lab.md."""

from .cluster import Lab
from .common import LabError, wait_for
from .machines.container import Container
from .machines.node import Node
from .machines.processes import Proc
from .machines.specs import ContainerSpec, NodeSpec

__all__ = ["Container", "ContainerSpec", "Lab", "LabError", "Node", "NodeSpec", "Proc", "wait_for"]
