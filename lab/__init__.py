"""Proxmox nodes with GPU containers on one Linux machine. See docs/lab.md."""

from .cluster import Lab
from .common import LabError, wait_for
from .container import Container
from .node import Node
from .processes import Proc
from .specs import ContainerSpec, NodeSpec

__all__ = ["Container", "ContainerSpec", "Lab", "LabError", "Node", "NodeSpec", "Proc", "wait_for"]
