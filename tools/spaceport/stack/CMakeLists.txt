# What the supervisor shares with the verbs. It needs neither libcurl nor gRPC.
space_library(space_stack_core
              SOURCES cgroup.c layout.c logs.c owners.c postgres.c process.c roster.c state.c units.c
              LINK space_base space_json space_settings)

space_library(space_stack
              SOURCES checks.c checks_data.c checks_kernel.c checks_production.c checks_runtime.c
                      doctor.c down.c elf_file.c env.c host.c local_tls.c objects.c ops.c options.c
                      park.c pool.c provision.c ready.c rekey.c rundir.c say.c status.c unit_metric.c
                      up.c
              LINK space_stack_core space_client space_crypto space_flags space_policy)

space_program(spaceport-supervisor SOURCES supervisor.c LINK space_stack_core)

space_checks(stack tests LINK space_stack)
