"""Text lines cut from page images by their PAGE-XML or ALTO files."""

from bench.data.page_xml.cutting import CutPages, PageLine, cut_pages
from bench.data.page_xml.pairing import find_page_xml
from bench.data.page_xml.xml_tree import is_page_xml

__all__ = ["CutPages", "PageLine", "cut_pages", "find_page_xml", "is_page_xml"]
