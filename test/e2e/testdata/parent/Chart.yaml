apiVersion: v2
name: parent
description: An application that brings the operator as a subchart. The spec copies examples/chart into charts/.
version: 0.1.0
dependencies:
- {name: widget, version: 0.1.0}
