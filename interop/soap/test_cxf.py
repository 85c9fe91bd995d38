"""Apache CXF, with stubs that it generates from the official WSDLs and from ours."""

import unittest

import maven
from stubs import JAVA, compile_check, compile_stubs, empty_folder
from support import HERE, Proxy, Server, official_schemas, reserve_port, run


def generate(*runs):
    arguments = [argument for one in runs for argument in (*one, ";")]
    run(*JAVA, "-cp", maven.build("cxf"), "peers.Generate", *arguments)


class OfficialWsdls(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        official, folder = official_schemas(), empty_folder("cxf-stubs")
        options = ["-encoding", "UTF-8", "-catalog", official / "catalog.xml", "-d", folder]
        wsdls = ["wsn/brw-2.wsdl", "wsrf/rpw-2.wsdl", "wsrf/rlw-2.wsdl"]
        generate(*([*options, official / wsdl] for wsdl in wsdls))
        cls.path = compile_check(HERE / "cxf/src/check", folder, maven.build("cxf"))

    def check(self, version):
        broker = self.enterContext(Proxy(self.enterContext(Server()).url))
        consumer = f"http://127.0.0.1:{self.enterContext(reserve_port()).getsockname()[1]}"
        callbacks = self.enterContext(Proxy(consumer, ours=("requests",)))
        addresses = [f"{broker.url}/broker", f"{consumer}/inbox", f"{callbacks.url}/inbox"]
        run(*JAVA, "-cp", self.path, "peers.Check", version, *addresses)

    def test_soap_1_1(self):
        self.check("1.1")

    def test_soap_1_2_with_addressing(self):
        self.check("1.2")


class OurWsdls(unittest.TestCase):
    def test_they_are_valid_and_their_stubs_compile(self):
        folders = {name: empty_folder(f"cxf-{name}-stubs") for name in ("broker", "factory", "jms")}
        with Server() as server:
            generate(
                *(
                    ["-validate", "-d", folder, f"{server.url}/{name}?wsdl"]
                    for name, folder in folders.items()
                )
            )
        for name, folder in folders.items():
            with self.subTest(name):
                self.assertTrue(list(folder.rglob("*Service.java")))
                compile_stubs(folder, maven.build("cxf"))
