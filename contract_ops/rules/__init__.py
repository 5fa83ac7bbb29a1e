"""Plan a contract's rules, and evaluate their measurements. Nothing here touches a file, a clock or the network."""
