#!/bin/sh
sleep "${SSH_DELAY:-2}"
exec ssh "$@"
