"""Judge a profile against its history. Nothing here touches a file, a clock or the network."""
