from ebbtide.cli import start

start()
