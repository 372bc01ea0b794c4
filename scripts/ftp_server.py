"""An FTP server for the tests, with TLS on request: ftp_server.py PORT FOLDER CERTIFICATE KEY"""

import logging
import sys

from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import TLS_FTPHandler
from pyftpdlib.servers import FTPServer

port, folder, TLS_FTPHandler.certfile, TLS_FTPHandler.keyfile = sys.argv[1:]
TLS_FTPHandler.authorizer = DummyAuthorizer()
TLS_FTPHandler.authorizer.add_user("etl", "p@ss word", folder, perm="elradfmwMT")
TLS_FTPHandler.auth_failed_timeout = 0
logging.basicConfig(level=logging.WARNING)
FTPServer(("127.0.0.1", int(port)), TLS_FTPHandler).serve_forever()
