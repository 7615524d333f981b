space_program(spaceport-scheduler
              SOURCES attempt.c blobs.c captures.c census.c chore.c fleet.c leases.c main.c node_link.c
                      nodes.c operation.c placement.c pools.c registry.c release_config.c releases.c
                      repair.c runner.c samples.c state_machine.c timers.c upkeep.c usage.c vigil.c
                      volumes.c steps/fork.c steps/mounts.c steps/move.c steps/saved.c
                      steps/snapshot.c steps/steps.c steps/update.c steps/vm.c
              LINK space_db space_json space_members space_queue space_service)
add_subdirectory(builds)

space_test(test_state_machine SOURCES tests/test_state_machine.c state_machine.c LINK space_json)
space_test(test_fleet SOURCES tests/test_fleet.c fleet.c LINK space_base)
space_test(test_vigil SOURCES tests/test_vigil.c vigil.c LINK space_base)
space_test(test_release_config SOURCES tests/test_release_config.c release_config.c
           LINK space_json space_protos)
space_fuzzer(fuzz_release_config SOURCES tests/fuzz_release_config.c release_config.c
             LINK space_json space_protos)
