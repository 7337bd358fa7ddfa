"""What the tables share: their arguments, data, commands, servers, load and figures."""
