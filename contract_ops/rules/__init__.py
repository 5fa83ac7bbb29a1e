"""Plan the rules of a contract, and judge what was measured. Nothing here touches a file, a clock or the network."""
