# What is installed beside the programs. Those find the guest's images and the recipes from their own
# place, so lib/spaceport has the shape of a build directory. The units expect the prefix /usr.

set(home lib/spaceport)

install(FILES ${PROJECT_BINARY_DIR}/guest/agent.cpio DESTINATION ${home}/guest)
install(PROGRAMS deploy/host/spaceport-host DESTINATION ${home}/bin)
install(PROGRAMS tools/install-firecracker DESTINATION ${home}/tools)
install(FILES tools/lib/common.sh tools/lib/firecracker.sh DESTINATION ${home}/tools/lib)
install(DIRECTORY deploy/guest deploy/templates DESTINATION ${home}/deploy
        USE_SOURCE_PERMISSIONS PATTERN __pycache__ EXCLUDE)
install(DIRECTORY compose/scripts/ DESTINATION ${home}/compose USE_SOURCE_PERMISSIONS)
install(DIRECTORY protos DESTINATION share/spaceport FILES_MATCHING PATTERN *.proto)
install(DIRECTORY docs examples DESTINATION share/doc/spaceport PATTERN __pycache__ EXCLUDE)
install(FILES README.md DESTINATION share/doc/spaceport)

set(units lib/systemd/system)
install(DIRECTORY deploy/systemd/units/ DESTINATION ${units})
foreach(service api scheduler broker store gateway vm-manager)
    install(FILES deploy/systemd/10-service.conf DESTINATION ${units}/spaceport-${service}.service.d)
endforeach()
foreach(service api scheduler broker store drain)
    install(FILES deploy/systemd/20-confined.conf DESTINATION ${units}/spaceport-${service}.service.d)
endforeach()

# The images may be links to another build's.
install(CODE "set(build \"${PROJECT_BINARY_DIR}\")")
install(CODE "set(source \"${PROJECT_SOURCE_DIR}\")")
install(CODE [[
    set(top "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}")
    foreach(image vmlinux modules.cpio seed.ext4)
        execute_process(COMMAND cp --dereference --no-preserve=mode "${build}/guest/${image}"
                                "${top}/lib/spaceport/guest" COMMAND_ERROR_IS_FATAL ANY)
    endforeach()
    file(MAKE_DIRECTORY "${top}/bin")
    file(CREATE_LINK ../lib/spaceport/bin/spaceport "${top}/bin/spaceport" SYMBOLIC)
    execute_process(COMMAND "${source}/deploy/debian/make-manual" "${build}/bin/spaceport"
                            "${top}/share" COMMAND_ERROR_IS_FATAL ANY)
]])
