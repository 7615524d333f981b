space_library(space_crypto SOURCES base64.c sha256.c LINK space_base PkgConfig::libcrypto)
