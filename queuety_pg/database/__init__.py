"""Every SQL call, the connections to make them on, and the installer."""
