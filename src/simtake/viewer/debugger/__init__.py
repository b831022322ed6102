"""What the studio works out by simulating a take again: contacts, forces, sensors and collision shapes."""
