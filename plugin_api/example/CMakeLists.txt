cmake_minimum_required(VERSION 3.20)
project(scratch CXX)

find_package(rayenv REQUIRED)
rayenv_add_plugin(scratch scratch.cc)
