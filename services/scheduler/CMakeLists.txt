space_program(spaceport-scheduler
              SOURCES main.c node_link.c operation.c repair.c runner.c state_machine.c steps.c
              LINK space_db space_json space_queue space_service)

space_test(test_state_machine SOURCES tests/test_state_machine.c state_machine.c LINK space_base)
