# What the supervisor shares with the verbs. It needs neither libcurl nor gRPC.
space_library(space_stack_core
              SOURCES cgroup.c layout.c logs.c owners.c postgres.c process.c roster.c state.c units.c
              LINK space_base space_settings PkgConfig::jansson)

space_library(space_stack
              SOURCES checks.c checks_kernel.c checks_runtime.c doctor.c down.c options.c pool.c
                      provision.c ready.c rundir.c status.c up.c
              LINK space_stack_core space_client)

space_program(spaceport-supervisor SOURCES supervisor.c LINK space_stack_core)
