"""The NVIDIA cards on the node's PCI bus, whichever driver has them."""

from __future__ import annotations

import os

from .._linux.files import list_folder, read_file, read_link

PCI_DEVICES = "/sys/bus/pci/devices"
_NVIDIA = b"0x10de"
_DISPLAY_CLASS = b"0x03"  # leaves out a card's audio function, and NVSwitches


def card_drivers() -> dict[str, str]:
    """The driver that each card is bound to, by PCI address. It is empty for a card that no driver took."""
    return {
        bus: os.path.basename(read_link(f"{PCI_DEVICES}/{bus}/driver"))
        for bus in sorted(list_folder(PCI_DEVICES))
        if read_file(f"{PCI_DEVICES}/{bus}/vendor").startswith(_NVIDIA)
        and read_file(f"{PCI_DEVICES}/{bus}/class").startswith(_DISPLAY_CLASS)
    }
