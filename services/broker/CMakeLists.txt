space_library(broker_crypto SOURCES certificate.c seal.c
              LINK space_crypto space_policy PkgConfig::libcrypto)

space_program(spaceport-broker SOURCES authority.c events.c main.c
              LINK broker_crypto space_db space_queue space_service)
