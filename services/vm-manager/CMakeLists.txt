# What reads bytes from guests, VMMs and records; apart, so that tests and fuzzers can link it.
space_library(vm_manager_formats
              SOURCES agent_reply.c console.c drivers/firecracker_api.c drivers/qmp.c record.c
                      record_file.c restorable.c shape.c
              LINK space_guest space_http space_json)
target_include_directories(vm_manager_formats PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})

space_program(spaceport-vm-manager
              SOURCES agent.c base.c capacity.c channel.c drivers/firecracker.c drivers/qemu.c host.c
                      lease.c main.c methods.c status.c network.c node.c pace.c pool.c prefetch.c runtime.c sandbox.c saving.c
                      settle.c snapshot.c startup.c sweep.c table.c task.c trust.c vm.c vm_link.c
                      volumes.c
              LINK vm_manager_formats space_crypto space_privsep space_service)

space_program(spaceport-vm-manager-helper
              SOURCES drivers/firecracker_launch.c drivers/qemu_launch.c helper/cgroup.c
                      helper/dirty_pages.c helper/fence.c helper/jail.c helper/launch.c helper/main.c helper/slot.c
              LINK space_privsep_helper)
space_program(spaceport-warden SOURCES helper/cgroup.c helper/fence.c helper/warden.c
              LINK space_settings)
space_program(spaceport-drain SOURCES drain.c LINK space_service)

space_test(test_vm_input SOURCES tests/test_vm_input.c LINK vm_manager_formats)
space_test(test_jail SOURCES tests/test_jail.c helper/jail.c LINK space_settings)
space_test(test_pace SOURCES tests/test_pace.c pace.c LINK vm_manager_formats space_crypto space_privsep
           space_service)
space_fuzzer(fuzz_vm_input SOURCES tests/fuzz_vm_input.c LINK vm_manager_formats)
