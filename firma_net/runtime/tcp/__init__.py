"""The same actors on real sockets: asyncio TCP under mutual TLS."""
